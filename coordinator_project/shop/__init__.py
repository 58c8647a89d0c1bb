"""An example shop: four services with a database each, and four ways to take an order."""
