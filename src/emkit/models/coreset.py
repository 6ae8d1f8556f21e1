def coreset(data, *a): return data
