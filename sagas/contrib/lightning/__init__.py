"""Lightning workflows: channel open, payment and submarine swaps."""
