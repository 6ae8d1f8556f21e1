"""Topic models: pLSA by exact EM, and LDA by variational EM."""
