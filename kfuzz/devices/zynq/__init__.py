"""Models of Paddle-Lite's three Zynq drivers, and the processing elements (PEs) they share."""
