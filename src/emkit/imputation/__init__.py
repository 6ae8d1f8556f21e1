"""Multiple imputation of a table, and Rubin's rules for the analyses of its copies."""
