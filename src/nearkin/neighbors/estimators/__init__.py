"""The scikit-learn estimators. Import them from `nearkin.neighbors`."""
