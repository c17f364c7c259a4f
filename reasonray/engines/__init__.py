"""Samplers that take tokens and give tokens: vLLM, Transformers, and a served model's API."""
