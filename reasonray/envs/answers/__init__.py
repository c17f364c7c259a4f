"""Finding the answer in a reply. The `math`, `choice` and `countdown` environments share these modules."""
