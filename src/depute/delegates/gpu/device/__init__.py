"""All that talks to wgpu."""
