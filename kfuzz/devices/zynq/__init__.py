"""Models of Paddle-Lite's three Zynq drivers, over the processing elements that they share."""
