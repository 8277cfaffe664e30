"""A reference in an AnnData: reading its samples, fitting them, storing the fit and reading it back."""
