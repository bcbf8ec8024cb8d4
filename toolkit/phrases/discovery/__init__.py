"""`toolkit phrases`: finding the stock phrases that set each source of a mix apart."""
