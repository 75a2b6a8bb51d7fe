"""The rules of the admission webhooks. Each check is pure, and yields the causes of a refusal."""
