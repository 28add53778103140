"""The services to compare with. uvicorn runs each as a factory."""

import io
import json
import os


def iris_classifier():
    from sklearn.datasets import load_iris
    from sklearn.svm import LinearSVC

    X, y = load_iris(return_X_y=True)
    return LinearSVC().fit(X[:100], y[:100])


def usual():
    """FastAPI and scikit-learn as tutorials write them: a sync route with a pydantic body."""
    from fastapi import FastAPI
    from pydantic import BaseModel

    class Flower(BaseModel):
        sepal_length: float
        sepal_width: float
        petal_length: float
        petal_width: float

    class Batch(BaseModel):
        instances: list[list[float]]

    app, classifier = FastAPI(telemetry={"auto_configure": False}), iris_classifier()
    names = ["setosa", "versicolor"]

    @app.post("/predict")
    def predict(flower: Flower):
        row = [flower.sepal_length, flower.sepal_width, flower.petal_length, flower.petal_width]
        return {"label": names[classifier.predict([row])[0]]}

    @app.post("/batch")
    def batch(body: Batch):
        return {"labels": [names[code] for code in classifier.predict(body.instances).tolist()]}

    return app


def bare():
    """The most that uvicorn allows: reads the body, and sends a fixed reply."""
    reply = json.dumps({"label": "setosa"}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]

    async def app(scope, receive, send):
        if scope["type"] == "http":
            while (await receive()).get("more_body"):
                pass
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": reply})

    return app


def text_pipeline():
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_pipeline(make_union(words, runs), LinearSVC())


def usual_text():
    """That pipeline, fitted to the text messages, behind FastAPI."""
    from fastapi import FastAPI
    from pydantic import BaseModel

    from tests import datasets

    class Message(BaseModel):
        v1: str

    train, _ = datasets.every_fifth("sms")
    app, pipeline = FastAPI(telemetry={"auto_configure": False}), text_pipeline().fit(train["v1"], train["y"])

    @app.post("/predict")
    def predict(message: Message):
        return {"label": pipeline.predict([message.v1])[0]}

    return app


def as_categories(frame, names):
    """CatBoost takes no missing value in a category."""
    return frame.fillna(dict.fromkeys(names, "")).astype(dict.fromkeys(names, str))


def usual_trees():
    """The CatBoost model in the file that SVM_PEER names, behind FastAPI: for one row, a batch and a CSV file."""
    import catboost
    import pandas as pd
    from fastapi import Body, FastAPI, Response, UploadFile
    from pydantic import BaseModel

    class Batch(BaseModel):
        instances: list[dict]

    app = FastAPI(telemetry={"auto_configure": False})
    model = catboost.CatBoost().load_model(os.environ["SVM_PEER"])
    names = model.feature_names_
    categories = [names[place] for place in model.get_cat_feature_indices()]
    fills = [(name, name in categories) for name in names]
    kind = "RawFormulaVal" if model.get_all_params()["loss_function"] == "RMSE" else "Class"

    def answers(rows):
        cells = [[str(row[name] or "") if is_category else row[name] for name, is_category in fills] for row in rows]
        return model.predict(cells, kind).ravel().tolist()

    @app.post("/predict")
    def predict(row: dict = Body()):  # noqa: B008
        return {"answer": answers([row])[0]}

    @app.post("/batch")
    def batch(body: Batch):
        return {"answers": answers(body.instances)}

    @app.post("/file")
    def file(file: UploadFile):
        frame = pd.read_csv(io.BytesIO(file.file.read()))
        frame["answer"] = model.predict(as_categories(frame[names], categories), kind).ravel()
        return Response(frame.to_csv(index=False), media_type="text/csv")

    return app
