"""Using a model without training it: scoring it, asking it one question, and measuring it as a verifier."""
