"""The pass (`cycle`), and what the public class does between passes."""
