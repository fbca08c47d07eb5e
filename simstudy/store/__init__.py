"""The results folder: its requests, its files of estimates, and where they came from."""
