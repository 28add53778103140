"""From a messy CSV to a cross-validated, explained model that is then served.

Start a service with `svm-service serve`, and run `python examples/churn.py`. It needs svm-service[sklearn].
"""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import cross_val_score

import svm_service

# A made-up export with amounts such as $54.20, dates, free text, missing values and stray capitals. It is not cleaned.
customers = pd.read_csv(Path(__file__).with_name("churn.csv"))
X, y = customers.drop(columns="left"), customers["left"]

scores = cross_val_score(svm_service.TableClassifier(), X, y, scoring="roc_auc")
print(f"ROC AUC over five folds: {scores.mean():.2f}")

model = svm_service.train(customers, target="left", auto=True)
for column in model.describe().importance[:3]:
    print(f"{column.name} has {column.importance:.0%} of the say")

customer = X.iloc[0].to_dict() | {"plan": "monthly", "fee": "$95.00", "last_ticket": "charged twice, want to cancel"}
answer = model.predict(customer, explain=True)
print(f"Will this customer leave? {answer.label}. What counted: {answer.explanation.contributions}")

with svm_service.Client() as client:
    client.import_model("churn-example", model)
    print("Served:", client.predict(customer, model="churn-example").label)
