"""Fine-tuning with SFT, DPO or PPO. Start at `trainer`, which serves the requests that `requests` describes."""
