"""The report: findings, figures and tables as one page and a short summary."""
