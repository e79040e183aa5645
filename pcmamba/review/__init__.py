"""`pcm review`: a page on which pieces are looked at, labelled and learnt from."""
