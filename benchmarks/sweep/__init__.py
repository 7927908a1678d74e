"""Every masked op against its fastest peer, on a seeded sample of shapes, masks and modes."""
