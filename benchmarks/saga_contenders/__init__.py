"""The engines that `./dev bench sagas` compares, each running the same three steps."""
