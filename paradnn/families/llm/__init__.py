"""Language models as they are today: Llama's form, and what others change of it."""
