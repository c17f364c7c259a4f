"""PPO in which an action is a segment of tokens, such as a line. Actor and critic are adapters on one base."""
