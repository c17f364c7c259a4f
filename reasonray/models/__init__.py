"""Finding and loading a model, rendering its chats, running it on packed tokens, and estimating its memory."""
