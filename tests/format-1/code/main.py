print("format 1")
