"""The networks. Each maps [batch, channels, h, w] to one channel."""
