"""What the compiler and the launcher share: the CPU, machine code, images and packed weights."""
