"""Which speedups to build. `planner` chooses among `drafts`, which `pricing` prices."""
