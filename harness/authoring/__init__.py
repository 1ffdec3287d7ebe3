"""Help for those who write suites and plugins: templates, the schema and the test kit."""
