"""What requests and answers are wrapped in: bodies, problems, keys and the OpenAPI document."""
