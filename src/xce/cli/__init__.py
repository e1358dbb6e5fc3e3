"""The commands `xce`, `xceadmin` and `xcesched`: thin layers over the other packages."""
