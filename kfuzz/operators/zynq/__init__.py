"""The operators of Paddle-Lite's Zynq drivers. Every image is float16, with a batch of one."""
