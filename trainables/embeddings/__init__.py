"""The input `esm2`: a protein language model's embeddings, computed once and cached."""
