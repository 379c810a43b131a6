"""The Streamlit dashboard. It reads what the stages stored, and holds no pipeline logic."""
