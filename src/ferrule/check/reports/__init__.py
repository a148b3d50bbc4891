"""The forms in which results leave: text, JSON, SARIF, baselines, queries and the viewer."""
