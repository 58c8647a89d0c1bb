"""The transaction engine: it owns what applications submit."""
