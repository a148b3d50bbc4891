- id: ferrule-check
  name: ferrule check
  description: Find tensor faults in Candle, PyTorch, NumPy or Ferrule source, without running it.
  entry: ferrule check
  language: python
  types_or: [python, rust]
  require_serial: true
