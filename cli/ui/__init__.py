"""`runclerk ui`, the terminal browser. Nothing else imports Textual."""
