import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy.orm import Session, declarative_base

Model = declarative_base()


class Sale(Model):
    __tablename__ = "sales"
    id = sa.Column(sa.Integer, sa.Identity(), primary_key=True)
    shop = sa.Column(sa.Text)
    amount = sa.Column(sa.Integer)


class Total(Model):
    __table__ = sa.Table("totals", Model.metadata, sa.Column("shop", sa.Text), sa.Column("total", sa.BigInteger))
    __mapper_args__ = {"primary_key": [__table__.c.shop]}


engine = sa.create_engine("postgresql+psycopg2://")


def migrate(step):
    with engine.begin() as conn:
        step(Operations(MigrationContext.configure(conn)))


def upgrade(op):
    op.execute("CREATE STREAM TABLE totals WITH (schedule = 'manual', refresh_mode = 'differential') AS "
               "SELECT shop, sum(amount) AS total FROM sales GROUP BY shop")
    op.add_column("sales", sa.Column("id", sa.Integer, sa.Identity(), nullable=False))
    op.create_primary_key("sales_pkey", "sales", ["id"])


migrate(upgrade)
with engine.connect() as conn:
    differences = compare_metadata(MigrationContext.configure(conn), Model.metadata)
    print("CREATE STREAM TABLE" if not differences else differences)

with Session(engine) as session:
    for _ in range(2):
        session.execute(sa.text("SET LOCAL freshet.on_fallback = 'recompute'"))  # it reads its own writes
        session.add(Sale(shop="a", amount=10))
        session.flush()
        print(session.get(Total, "a").total)
        session.commit()

migrate(lambda op: op.execute("DROP STREAM TABLE totals"))
