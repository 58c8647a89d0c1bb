"""Each module here is a benchmark: `./dev bench NAME` calls its `main(argv)`."""
