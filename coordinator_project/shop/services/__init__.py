"""The services. Each call is one local transaction, and is harmless when it comes again."""
