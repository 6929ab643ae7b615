"""Finding the settings that tensors do not show, such as the head count."""
