target_sources(test_device_vendor PRIVATE operands.c)
