"""Families whose columns are independent within a component, written as formulas for one value."""
