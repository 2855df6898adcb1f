# A sample with vulnerabilities on purpose. Replace it with the code to audit.
import os

DB_PASSWORD = "example-only"


def find_orders(db, customer):
    return db.execute(f"SELECT * FROM orders WHERE customer = '{customer}'")


def print_label(order_id):
    os.system("lp labels/" + order_id)
