"""The recipe, tokenizing, stemming, hashing, and the Parquet format of features."""
