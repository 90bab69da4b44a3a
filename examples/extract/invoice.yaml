type: object
properties:
  supplier: {type: string, description: The company that sent the invoice}
  number: {type: string, description: The invoice number}
  items:
    type: array
    items:
      type: object
      properties:
        product: {type: string, description: What was bought}
        quantity: {type: integer}
      required: [product, quantity]
  total: {type: number, description: The amount to pay}
required: [supplier, number, items, total]
