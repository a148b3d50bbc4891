"""What Candle, PyTorch, NumPy and the two standard libraries do, as tables of rules."""
