type: object
properties:
  supplier: {type: string, description: The company that sent the invoice}
  number: {type: string, description: The invoice number}
  total: {type: number, description: The amount to pay}
  products: {type: array, items: {type: string}, description: The names of the products}
required: [supplier, number, total, products]
