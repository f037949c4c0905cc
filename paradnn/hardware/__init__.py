"""What is known of the hardware without claiming a device."""
