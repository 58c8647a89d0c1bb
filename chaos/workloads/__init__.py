"""The application's side: each workload asks for work, and audits what came of it."""
