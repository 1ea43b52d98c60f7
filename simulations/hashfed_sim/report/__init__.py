"""What a simulation shows: its tables, its plots and the page that holds them."""
