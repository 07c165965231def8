"""What convolutions and pools share: a window that slides along one, two or three axes."""
