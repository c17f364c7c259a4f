"""Finding a model, rendering its chats, running its forward passes, and estimating its memory."""
